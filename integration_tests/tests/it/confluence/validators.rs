//! Airbyte's own Python packages validate source-confluence and its image.

use integration_tests::fakes::confluence::Confluence;

use crate::image;
use crate::validators::Validators;

/// A site with two spaces, twenty pages and a blog post.
fn confluence() -> Confluence {
    let confluence = Confluence::with_pages(20);
    confluence.site().alter(2, |page| {
        (page.parent, page.labels) = (Some(("page", 1)), vec!["runbook".into()])
    });
    confluence.site().add(21, |post| post.is_blog_post = true);
    confluence
}

#[test]
fn messages_match_the_protocol_models() {
    let confluence = confluence();
    let catalog = confluence.connector().discover();
    let mut streams = vec![catalog.full_refresh("space")];
    streams.extend(["pages", "blog_posts", "_assets"].map(|name| catalog.by_own_cursor(name)));
    confluence.site().refuse("/blogposts?", 429, "Retry-After: 0");

    let counts = Validators::new().validate_commands(&confluence.connector(), &streams);
    // The spaces come in both reads.
    assert_eq!(counts["RECORD"], 2 * 2 + 21 + 23, "{counts}");
}

#[test]
fn pyairbyte_gets_only_the_changes_in_a_second_sync() {
    let (confluence, validators) = (confluence(), Validators::new());
    let sync = || validators.pyairbyte("source-confluence", &confluence.config(), "pages", None);
    assert_eq!(sync()["received"], 20);

    confluence.site().edit(7, |page| page.title = "Renamed".into());
    confluence.site().add(22, |_| ());
    let second = sync();
    assert_eq!(
        (
            second["received"].as_u64(),
            second["rows"].as_array().unwrap().len()
        ),
        (Some(2), 21)
    );
}

#[test]
fn the_image_passes_the_cdk_tests() {
    let Some(image) = image::build("source-confluence") else {
        return;
    };
    let confluence = confluence();
    let refused = confluence.connector().with("api_token", "mistaken");
    Validators::new().cdk_image_tests(&image, "host", &confluence.config(), refused.config());
}
