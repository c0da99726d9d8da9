"""Alerts by mail, chat or webhook.

`event_alerts`, `scheduled_alerts` and `health_alerts` decide what to send and insert it into the `outbox`. `delivery`
sends the outbox through `transport`. `service` has the entry points of both halves, and `targets` the configuration.
"""
