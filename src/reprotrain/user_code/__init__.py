"""Users' functions, named `package.module:function`: finding, loading and hashing them.

`locating` finds a function's files, `syntax` says which part of them it can reach, and plans keep
`source_hashes` of that. `modules` imports it, while `hooks` tell an `observer` what it reads.
`used` keeps both as a run's record.
A script's function has no file, so it is `pickled`, and hashed by its `function_content`.
Our own code has a `fingerprint` instead.
"""
