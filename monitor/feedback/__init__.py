"""What is learned from verdicts: the probability that an event is real, repeats of false alarms, and similarity.

`service.update_predictions` is the job's entry point. `samples`, `classifier`, `repeat_rules` and `repeats` compute
in memory, and `repository` holds the queries.
"""
