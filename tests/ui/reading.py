"""Finds what a page shows."""


def stat(page, label):
    return page.locator(f".stats dt:text-is('{label}') + dd")


def listed(page, rows="tbody tr"):
    return page.locator(rows).evaluate_all("rows => rows.map(row => row.dataset.key)")


def row(page, key):
    return page.locator(f"tr[data-key='{key}']")
