"""What a deployed service does, on this library and on its peers. Each engine has a function for each workload."""
