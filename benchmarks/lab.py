"""Throughput and latency of the lab in Chromium, on the spiral with six layers of eight neurons."""

import shutil
import statistics
import subprocess

from playwright.sync_api import sync_playwright

from benchmarks.commands import GLASSNET_EXECUTABLE
from benchmarks.measure import print_header, print_row

FULL_SPEED = "0"  # an option of the speed selector

TIME_ACTION_SCRIPT = """async () => {
  const startTime = performance.now();
  const elapsedMs = new Promise((resolve) => {
    document.addEventListener("framerendered", ({ detail: frame }) => {
      if (CONDITION) resolve(performance.now() - startTime);
    });
  });
  ACTION;
  return elapsedMs;
}"""
# Returns [frames that show a new epoch, epochs], both per second.
THROUGHPUT_SCRIPT = """async () => {
  const seconds = 4;
  const epochs = [];
  document.addEventListener("framerendered", ({ detail: frame }) => epochs.push(frame.epoch));
  await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  return [new Set(epochs).size / seconds, (epochs.at(-1) - epochs[0]) / seconds];
}"""
CLICK_PLAY_SCRIPT = "document.querySelector('#play').click()"


def time_action(page, action, condition):
    """Run `action`, and return the milliseconds until a rendered `frame` satisfies `condition`.

    Both are JavaScript source.
    """
    script = TIME_ACTION_SCRIPT.replace("ACTION", action).replace("CONDITION", condition)
    return page.evaluate(script)


def change_setting(page, name, value):
    """Set the control `name` to `value`, and return the milliseconds until a frame shows it."""
    action = (
        f"const control = document.querySelector('[name={name}]'); control.value = '{value}'; "
        "control.dispatchEvent(new Event('change'))"
    )
    return time_action(page, action, f"frame.settings.{name} == '{value}'")


def measure_convergence_time(page):
    page.select_option("#speed", FULL_SPEED)
    seconds = []
    for seed in range(1, 6):
        change_setting(page, "seed", seed)
        seconds.append(time_action(page, CLICK_PLAY_SCRIPT, "frame.losses[0] < 0.01") / 1000)
        page.click("#play")
    print_row(
        "Full speed, to a training loss of 0.01: median and worst of 5 seeds, s",
        f"{statistics.median(seconds):.2f}, {max(seconds):.2f}",
    )


def measure_throughput(page):
    for speed, label in (("300", "300 epochs a second"), (FULL_SPEED, "Full speed")):
        page.select_option("#speed", speed)
        frames_per_second, epochs_per_second = page.evaluate(THROUGHPUT_SCRIPT)
        print_row(
            f"{label}: new frames and epochs per second",
            f"{frames_per_second:.0f}, {epochs_per_second:.0f}",
        )


def measure_input_latency(page):
    changes = [("rate", "0.001"), ("activation", "silu"), ("rate", "0.003"), ("activation", "tanh")]
    latencies = [change_setting(page, name, value) for name, value in changes * 10]
    print_row(
        "From a control to its frame, at full speed: median and worst of 40, ms",
        f"{statistics.median(latencies):.0f}, {max(latencies):.0f}",
    )


def main():
    print_header("Measure", "Result")
    command = [GLASSNET_EXECUTABLE, "lab", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[4]  # "The lab is at URL ..."
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.goto(f"{url}#data=spiral&hidden=8,8,8,8,8,8")
                page.wait_for_selector(".layer input")
                measure_convergence_time(page)
                page.click("#play")  # the other measurements run during training
                measure_throughput(page)
                measure_input_latency(page)
        finally:
            server.terminate()
