"""The same workloads, written once for each engine. Each module has `async def main(case)`."""
