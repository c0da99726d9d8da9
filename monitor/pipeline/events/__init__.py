"""From alarms and data problems to events, with their priority, explanation and suppression."""
