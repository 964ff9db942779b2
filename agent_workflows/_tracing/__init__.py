"""OpenTelemetry spans. Nothing imports these modules until `with_open_telemetry` is called."""
