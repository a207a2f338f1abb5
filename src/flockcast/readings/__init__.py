"""From files, databases and payloads to steps: tables, the calendar, and the rules that make steps of rows."""
