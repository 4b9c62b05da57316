from wasm_iterate import Context, state


def run(context: Context) -> None:
    """One unit of work. It may be `async`, and an exception fails the iteration."""
    runs = state.get_json("runs", 0) + 1
    print(f"hello from run {runs}")
    context.touch_watchdog()
    state.set_json("runs", runs)
