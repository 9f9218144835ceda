"""Turns a conversation into tokens, and finds those that the assistant wrote.

`rendering` runs the chat template. `marks` finds where that put the assistant's words, `turns` widens those
places to whole turns, and `encoder` finds the tokens that hold them. The rest of the engine uses `model`.
"""
