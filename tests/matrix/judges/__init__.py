"""What other tools say about a program. Nothing here runs rust_perf."""
