def render(f, m):
    return ""
