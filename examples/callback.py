"""A callback: tutelage train ppo CartPole-v1 --callback examples/callback.py:stop_when_solved"""

SOLVED = 475


def stop_when_solved(report):
    if "eval/return" in report.metrics:
        shortfall = SOLVED - report.metrics["eval/return"]
        report.log("shortfall", shortfall)
        if shortfall <= 0:
            report.stop()
