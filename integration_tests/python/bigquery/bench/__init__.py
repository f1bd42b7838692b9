"""The server and the baseline of the BigQuery benchmark."""
