"""Signals: each site tells its neighbours how it has just been surprised, and learns online what theirs say of its next error.

`state` has the arrays, `telling` makes and delivers a signal, `hearing` turns those heard into features, `correcting`
learns a correction from them, and `protocol` is what a runtime drives.
"""
