"""Users' parameter stores: the waiting and the durability around `shardfit.store`.

- `routes`: `/v1/stores`.
- `service`: creates, finds and deletes stores by name.
- `store`: one store's calls, which take turns and wait for rounds.
- `log`: one store on disk.
"""
