"""`flockcast serve`: a service of many sites, behind HTTP and MQTT."""
