"""Signals: each site tells its neighbours how it has just been surprised, and learns from what they tell it.

`state` has the arrays, `telling` makes and delivers a signal, `hearing` turns those heard into features, `correcting`
learns a correction from them, and `protocol` is what a runtime drives.
"""
