//! The streams. Their keys, cursors and fields are those of Airbyte's own connector.

use tidemark_protocol::feed::Kind::{Boolean, Integer, List, Object, Text, Time};
use tidemark_protocol::feed::Schema;

pub(crate) const ALL: [&Schema; 8] = [
    &REPOSITORIES,
    &ISSUES,
    &PULL_REQUESTS,
    &COMMENTS,
    &COMMITS,
    &RELEASES,
    &TEAMS,
    &USERS,
];

const REPOSITORIES: Schema = Schema {
    name: "repositories",
    key: "id",
    cursor: Some("updated_at"),
    fields: &[
        (Integer, "id forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count"),
        (Text, "organization node_id name full_name description homepage language default_branch visibility"),
        (
            Text,
            "url archive_url assignees_url blobs_url branches_url clone_url collaborators_url comments_url commits_url
             compare_url contents_url contributors_url deployments_url downloads_url events_url forks_url git_commits_url
             git_refs_url git_tags_url git_url hooks_url html_url issue_comment_url issue_events_url issues_url keys_url
             labels_url languages_url merges_url milestones_url mirror_url notifications_url pulls_url releases_url
             ssh_url stargazers_url statuses_url subscribers_url subscription_url svn_url tags_url teams_url trees_url",
        ),
        (
            Boolean,
            "allow_forking archived disabled fork has_discussions has_downloads has_issues has_pages has_projects has_wiki
             is_template private web_commit_signoff_required",
        ),
        (Object, "license owner permissions security_and_analysis"),
        (List, "topics"),
        (Time, "created_at pushed_at updated_at"),
    ],
};

const ISSUES: Schema = Schema {
    name: "issues",
    fields: &[
        (Integer, "id number comments user_id"),
        (
            Text,
            "repository node_id title body state state_reason active_lock_reason author_association",
        ),
        (
            Text,
            "url comments_url events_url html_url labels_url repository_url timeline_url",
        ),
        (Boolean, "draft locked"),
        (
            Object,
            "assignee milestone performed_via_github_app pull_request reactions user",
        ),
        (List, "assignees labels"),
        (Time, "closed_at created_at updated_at"),
    ],
    ..REPOSITORIES
};

const PULL_REQUESTS: Schema = Schema {
    name: "pull_requests",
    fields: &[
        (Integer, "id number"),
        (
            Text,
            "repository node_id title body state active_lock_reason author_association merge_commit_sha",
        ),
        (
            Text,
            "url comments_url commits_url diff_url html_url issue_url patch_url review_comment_url review_comments_url statuses_url",
        ),
        (Boolean, "draft locked"),
        (Object, "_links assignee auto_merge base head milestone user"),
        (List, "assignees labels requested_reviewers requested_teams"),
        (Time, "closed_at created_at merged_at updated_at"),
    ],
    ..REPOSITORIES
};

const COMMENTS: Schema = Schema {
    name: "comments",
    fields: &[
        (Integer, "id user_id"),
        (
            Text,
            "repository node_id body author_association url html_url issue_url",
        ),
        (Object, "performed_via_github_app reactions user"),
        (Time, "created_at updated_at"),
    ],
    ..REPOSITORIES
};

const COMMITS: Schema = Schema {
    name: "commits",
    key: "sha",
    cursor: Some("created_at"),
    fields: &[
        (Text, "sha repository branch node_id url comments_url html_url"),
        (Object, "author commit committer"),
        (List, "parents"),
        (Time, "created_at"),
    ],
};

const RELEASES: Schema = Schema {
    name: "releases",
    key: "id",
    cursor: Some("created_at"),
    fields: &[
        (Integer, "id mentions_count"),
        (
            Text,
            "repository node_id name tag_name target_commitish body body_html url assets_url html_url tarball_url upload_url zipball_url",
        ),
        (Boolean, "draft prerelease"),
        (Object, "author reactions"),
        (List, "assets"),
        (Time, "created_at published_at updated_at"),
    ],
};

const TEAMS: Schema = Schema {
    name: "teams",
    key: "id",
    cursor: None,
    fields: &[
        (Integer, "id"),
        (
            Text,
            "organization node_id name slug description notification_setting permission privacy url html_url members_url repositories_url",
        ),
        (Object, "parent"),
    ],
};

const USERS: Schema = Schema {
    name: "users",
    fields: &[
        (Integer, "id"),
        (
            Text,
            "organization node_id login type gravatar_id url avatar_url events_url followers_url following_url gists_url html_url",
        ),
        (
            Text,
            "organizations_url received_events_url repos_url starred_url subscriptions_url",
        ),
        (Boolean, "site_admin"),
    ],
    ..TEAMS
};
