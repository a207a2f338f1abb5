"""The forecaster, on ticks and arrays with sites along the first axis. It knows nothing of tables or graphs."""
