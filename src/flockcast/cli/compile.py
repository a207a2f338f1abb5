"""`flockcast compile`."""


def compile() -> None:
    """Compile every kernel now, as when building an image. Otherwise each is compiled at its first use."""
    from flockcast.api.compiling import compile_all
    from flockcast.kernels import cache

    for title in compile_all():
        print(f"Compiling {title}", flush=True)
    print(f"The kernels are in {cache.home()}")
