"""OpenTelemetry spans for agents."""
