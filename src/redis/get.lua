-- A plain GET, for a key whose slot is on the move: only scripts follow it to its new node.
return redis.call('GET', KEYS[1])
