"""The figures of a period: faults, downtime, availability, cases and the work of reviewing."""
