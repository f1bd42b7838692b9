"""The REST methods of query jobs."""

import uuid

from . import sql
from .errors import Json, Refusal
from .tables import addressed, rows_page
from .world import ANONYMOUS_DATASET, World

MIN_BYTES_BILLED = 10 * 1024 * 1024


def insert(world: World, parameters: Json, body: Json) -> Json:
    project = parameters["projectId"]
    configuration = body["configuration"]
    world.require("bigquery.jobs.create", project, world.settings.deny_jobs)
    reference = {"jobId": uuid.uuid4().hex, **body.get("jobReference", {}), "projectId": project}
    if reference["jobId"] in world.jobs:
        raise Refusal("duplicate", f"Already Exists: Job {project}:{reference['jobId']}")
    job = {"jobReference": reference, "configuration": configuration, "status": {"state": "DONE"}}
    try:
        job |= execute(world, reference, configuration["query"], configuration.get("dryRun", False))
    except Refusal as refusal:
        if configuration.get("dryRun"):
            raise
        reference["location"] = reference.get("location") or "US"
        job["status"] |= {"errorResult": refusal.proto, "errors": [refusal.proto]}
    if configuration.get("dryRun"):
        return job
    world.jobs[reference["jobId"]] = {"job": job, "polls_left": world.settings.slow_polls}
    return get(world, reference, {})


def execute(world: World, reference: Json, query: Json, dry_run: bool) -> Json:
    if query.get("useLegacySql", True):
        raise Refusal("invalidQuery", "Invalid table name in legacy SQL")
    world.fire("job", query)
    result = sql.run(world, query["query"])
    result.location = result.location or reference.get("location") or "US"
    if (reference.get("location") or result.location).upper() != result.location.upper():
        raise Refusal("notFound", f"Not found: Dataset was not found in location {reference['location']}")
    reference["location"] = result.location
    billed = 0 if dry_run else max(result.bytes_scanned, MIN_BYTES_BILLED)
    schema = {"schema": {"fields": result.fields}}
    processed = {"totalBytesProcessed": str(result.bytes_scanned)}
    details = {**processed, **schema, "statementType": "SELECT", "totalBytesBilled": str(billed)}
    statistics = {**processed, "query": details}
    if dry_run:
        return {"statistics": statistics}
    if billed > int(limit := query.get("maximumBytesBilled") or billed):
        message = f"Query exceeded limit for bytes billed: {limit}. {billed} or higher required."
        raise Refusal("bytesBilledLimitExceeded", message)
    destination = query.get("destinationTable")
    if destination:
        world.dataset(destination["projectId"], destination["datasetId"])
    elif len(result.rows) > world.settings.response_limit:
        raise Refusal("responseTooLarge", "Response too large to return. Consider a destination table.")
    else:
        world.put_dataset(ANONYMOUS_DATASET, {})
        destination = {
            "projectId": reference["projectId"],
            "datasetId": ANONYMOUS_DATASET,
            "tableId": uuid.uuid4().hex,
        }
    world.store(destination, {**schema, "creationTime": str(world.now() // 1000)}, result.rows)
    return {"statistics": statistics, "configuration": {"query": {**query, "destinationTable": destination}}}


def get(world: World, parameters: Json, _: Json) -> Json:
    entry = world.jobs.get(parameters["jobId"], {})
    reference = entry.get("job", {}).get("jobReference", {})
    # Only a job in one of the two multi-regions is found without its location.
    asked = [parameters["location"].upper()] if parameters.get("location") else ["EU", "US"]
    if reference.get("projectId") != parameters["projectId"] or reference["location"].upper() not in asked:
        raise Refusal("notFound", f"Not found: Job {parameters['projectId']}:{parameters['jobId']}")
    entry["polls_left"] -= 1
    if entry["polls_left"] >= 0:
        return {"jobReference": reference, "status": {"state": "RUNNING"}}
    return dict(entry["job"])


def cancel(world: World, parameters: Json, body: Json) -> Json:
    return {"job": get(world, parameters, body)}


def results(world: World, parameters: Json, body: Json) -> Json:
    return results_of(world, get(world, parameters, body), parameters)


def query(world: World, parameters: Json, body: Json) -> Json:
    options = {key: body[key] for key in ("query", "useLegacySql", "maximumBytesBilled") if key in body}
    request = {"jobReference": {"location": body.get("location")}, "configuration": {"query": options}}
    request_id = body.get("requestId") or uuid.uuid4().hex
    if request_id in world.request_jobs:
        job = get(world, world.request_jobs[request_id], {})
    else:
        job = insert(world, parameters, request)
        world.request_jobs[request_id] = job["jobReference"]
    exact = body.get("formatOptions", {}).get("useInt64Timestamp", False)
    paging = {key: body[key] for key in ["maxResults"] if key in body}
    reply = results_of(world, job, {"formatOptions.useInt64Timestamp": str(exact).lower(), **paging})
    if reply["jobComplete"]:
        reply["totalBytesBilled"] = job["statistics"]["query"]["totalBytesBilled"]
    return reply


def results_of(world: World, job: Json, parameters: Json) -> Json:
    if error := job["status"].get("errorResult"):
        raise Refusal(error["reason"], error["message"])
    reply = {"jobReference": job["jobReference"], "jobComplete": job["status"]["state"] == "DONE"}
    if not reply["jobComplete"]:
        return reply
    table = addressed(world, job["configuration"]["query"]["destinationTable"])
    processed = job["statistics"]["totalBytesProcessed"]
    rows = rows_page(world, table, parameters)
    return {**reply, **rows, "schema": table.metadata["schema"], "totalBytesProcessed": processed}
