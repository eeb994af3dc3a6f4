"""The update half, which turns the shards' histograms into splits and a model.

trainer            the order of the rounds
boosting, forest   what differs between the two learners: base margins, criteria and leaf values
grower             holds one batch of growing trees
growth             the kernels that grow them: one round, or all rounds in one process
nodes              their table of nodes
interactions       the features that interaction constraints leave to a node
node_queue         the nodes that wait for histograms
ensemble_builder   collects finished trees, and makes the model
no_split           explains a model that has no split
checkpoint         the saved form of all this state
"""
