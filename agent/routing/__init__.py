"""Put settled series to the rules, and record the verdicts and orders."""
