"""From readings to hourly values, data problems and the state of each hour."""
