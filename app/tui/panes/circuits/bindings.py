"""The keys of the Circuits pane. Each names an ``action_`` method of ``CircuitsPane``."""

from shamrun.app.tui.keys import ALL_ROWS, bind_key

TOP_HEAD_COUNT = 5
"""How many heads ``x`` adds to the hypothesis."""
CIRCUITS_KEYS = [
    bind_key(
        "d",
        "cycle_view(1)",
        "The next view: minus base, minus placebo, mediation, ablate, swap, summary",
        "view",
    ),
    bind_key("D", "cycle_view(-1)", "The previous view"),
    bind_key("c", "toggle_computing", "Compute what is missing as the cursor moves, or stop", "compute"),
    bind_key("n", "select_by_rank(1)", "Select the next strongest component", "strongest"),
    bind_key("N", "select_by_rank(-1)", "Select the previous component in order of strength"),
    bind_key(
        "p", "toggle_positions", "Switch between heads and the residual stream by position", "positions"
    ),
    bind_key("enter", "zoom", "Read the component's details in full, or go back", "details"),
    bind_key("escape", "back", "Go back to the map"),
    bind_key("u", "toggle_units", "Switch between shares and raw effects", "units"),
    bind_key("m", "next_method", "The next method; in mediation, the next direction or measure", "method"),
    bind_key("o", "next_task", "The next task or outcome", "task"),
    bind_key("space", "toggle_component", "Add the component to the hypothesis, or remove it", "select"),
    bind_key("x", "add_top_heads", f"Add the next {TOP_HEAD_COUNT} strongest heads to the hypothesis"),
    bind_key("X", "new_hypothesis", "Start a new hypothesis"),
    bind_key("s", "scrub(False)", "Scrub the hypothesis at this checkpoint", "scrub"),
    bind_key("S", "scrub(True)", "Scrub the hypothesis at every checkpoint of every arm of this seed"),
    bind_key("f", "set_features", "Set the prompt features that the component's node depends on"),
    bind_key("e", "edit_hypothesis", "Edit the hypothesis as YAML"),
    bind_key("W", "save_hypothesis", "Save the hypothesis in the study"),
    bind_key("L", "load_hypothesis", "Load a hypothesis: saved, bundled, a file, or from the history"),
    bind_key("v", "zoom_hypothesis", "Show the hypothesis, its results and the history in full"),
    bind_key(
        "H",
        "compute_attention",
        "Compute the heads' attention over the study's items, before and after training",
    ),
    bind_key("i", "run_instrument", "Run another instrument at this checkpoint, such as the logit lens"),
    bind_key("+", "rescale(0.5)", "Deepen the colours"),
    bind_key("-", "rescale(2)", "Lighten the colours"),
    bind_key("=", "fit_scale", "Fit the colour scale to this map"),
    bind_key("down,j", "move(1, 0)", "Down a layer, or in the details"),
    bind_key("up,k", "move(-1, 0)", "Up a layer, or in the details"),
    bind_key("right,l", "move(0, 1)", "Right a cell"),
    bind_key("left,h", "move(0, -1)", "Left a cell"),
    bind_key("pagedown", "move(10, 0)", "Down ten layers"),
    bind_key("pageup", "move(-10, 0)", "Up ten layers"),
    bind_key("home,g", f"move({-ALL_ROWS}, 0)", "To the first layer"),
    bind_key("end,G", f"move({ALL_ROWS}, 0)", "To the last layer"),
]
ACTIONS_WITHOUT_A_MAP = ("cycle_view", "toggle_computing", "next_task", "run_instrument", "move")
"""The actions that also work in the views of text and charts."""
