"""Ways to run a whole cluster from one command. Both clusters have `start`, `revive` and `stop`.

local.py       The services as child processes, for `shardfit up` and `shardfit train --workers`.
ray.py         The services as Ray actors, for `shardfit up --ray`. ray_actors.py has the actors.
in_process.py  No cluster: `shardfit train` reads and trains in its own process.
"""
