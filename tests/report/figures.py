"""Helpers that drive and read the figures of a report or the lesson, in a browser."""


def wait_for_plot(page, figure):
    """Scroll to `figure`, wait until it is rendered, and return its plots, one per subplot."""
    figure.scroll_into_view_if_needed()
    page.wait_for_function("figure => figure.dataset.renderedChart", arg=figure.element_handle())
    return figure.locator(".plot")


def render_all_figures(page):
    """Render every figure, and then the last variant of each of its button groups."""
    for figure in page.locator("figure").all():
        assert wait_for_plot(page, figure).locator("svg").count()
        assert figure.locator("figcaption").inner_text()
        buttons = figure.locator(".variant-buttons button[aria-pressed=false]:last-child").all()
        for button in reversed(buttons):
            button.click()
            wait_for_plot(page, figure)


def read_trace_array(plot, trace_index, key):
    """Return an array of one trace, as Plotly has decoded it."""
    script = """(plot, [traceIndex, key]) => Array.from(
        plot._fullData[traceIndex][key],
        (item) => (item.length ? Array.from(item) : item),
    )"""
    return plot.evaluate(script, [trace_index, key])


def read_forward_formulas(page, example_index=0):
    """Return, per neuron, the numbers in its formula for z and those in its formula for a."""
    # The first number of a formula is the neuron's subscript.
    script = """(neuron) => [...neuron.children].map(
        (formula) => [...formula.querySelectorAll("mn")].slice(1).map((mn) => mn.textContent),
    )"""
    neurons = page.locator(".worked").nth(example_index).locator(".forward").all()
    return [
        [[float(text.replace("−", "-")) for text in formula] for formula in neuron.evaluate(script)]
        for neuron in neurons
    ]


def wait_for_layout(page):
    """Wait until every figure is rendered for the current size of the viewport."""
    # A figure learns of a resize in the next frame.
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    for figure in page.locator("figure").all():
        wait_for_plot(page, figure)
