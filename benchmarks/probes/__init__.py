"""Measurements of this library alone. Each workload is an `async def` that takes a `Case`."""
