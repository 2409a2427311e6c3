"""Every trading rule, with no clock, socket or random source.

`model` is what is known about an account, and `fold` is the only thing that changes it, one event at a time. `decide`
and `reconcile` say what the next events are. `results` and `status` only read, and `memory` says when to forget.
"""
