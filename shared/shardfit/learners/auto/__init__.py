"""Searches: `--learner auto`, which blends a fixed portfolio, and `--search`, which tries a user's settings.

A search's plan lists its trials, each of which is another learner with some settings. A trial runs whole inside one
worker: once for each fold, and once on all rows. The plan's training shards are only slots in which trials run.

settings    the settings of a search
portfolio   the trials of `auto`
space       the trials of `--search`
members     the learners that trials can be of
steps       what the two halves tell each other
rows        a worker's copy of the rows
trials      runs one trial
shard_half  gives a worker's threads to the trials in its slots
trainer     the update half: hands out trials, and drops weak ones
outcome     makes the model and the leaderboard
blending    chooses the members and their weights, and estimates how good that choice is
blend       the model, and its export
predictor   its margins and contributions
"""
