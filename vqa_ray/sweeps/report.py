def sweep_report(sweep, boards, result):
    return {"report.html": b""}
