"""Signals: each site sends its neighbours its latest error and level, and corrects its forecast by theirs.

`state` has the arrays, `telling` makes and delivers a signal, `hearing` turns those heard into features, `correcting`
learns a correction from them, and `protocol` is what a runtime drives.
"""
