"""The pages under the menu entry Review: the queue with its open event, cases and labels."""
