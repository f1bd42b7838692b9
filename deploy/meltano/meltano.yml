# A Meltano project that syncs Postgres into JSON lines. See docs/guide/meltano.md.
default_environment: dev
environments:
  - name: dev
plugins:
  extractors:
    - name: tidemark-postgres
      namespace: tidemark_postgres
      # Looked up on PATH. Any other connector is declared in the same way, with the keys that its `spec` lists.
      executable: source-postgres
      capabilities: [catalog, discover, state]
      settings:
        - name: host
        - {name: port, kind: integer}
        - name: database
        - name: username
        - {name: password, kind: string, sensitive: true}
        - {name: schemas, kind: array}
        - {name: ssl_mode, kind: object}
        - {name: tunnel_method, kind: object, sensitive: true}
        - {name: replication_method, kind: object}
        - {name: row_index_url, kind: string, sensitive: true}
        # As text, so that date math such as now-30d/d reaches the connector.
        - name: start_date
        - name: end_date
        - name: lookback
        - {name: streams, kind: array}
        - {name: include, kind: array}
        - {name: exclude, kind: array}
        - name: scope
        - {name: allow_source_change, kind: boolean}
        - {name: max_db_connections, kind: integer}
      # Put your own tables here and under `metadata`.
      select:
        - public-orders.*
      metadata:
        public-orders:
          replication-method: INCREMENTAL
          replication-key: updated_at
  loaders:
    - name: target-jsonl
      namespace: target_jsonl
      pip_url: target-jsonl
      executable: target-jsonl
      settings:
        - name: destination_path
        - {name: do_timestamp_file, kind: boolean}
      config:
        destination_path: output
        do_timestamp_file: false
