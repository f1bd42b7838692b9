//! source-postgres against real servers. Ids such as P1 name the failure mode that a test covers.
