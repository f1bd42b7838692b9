"""A fake BigQuery for what the emulator lacks: quotas, permissions, paging, snapshots and OAuth."""
