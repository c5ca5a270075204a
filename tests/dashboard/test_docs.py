"""/docs, used as its introduction says."""

import requests
from playwright.sync_api import expect

import tabq
from tests.dashboard.helpers import PHONE, TOKEN, allow_errors, get_button
from tests.service.web.test_openapi import list_operations


def execute_operation(operation):
    """Returns the cell that shows the status of the response."""
    get_button(operation, "Execute").click()
    return operation.locator(".live-responses-table tbody .response-col_status")


def test_docs_verify_the_token_order_operations_and_round_trip_an_export(page, errors, protected_service):
    page.goto(f"{protected_service.url}/docs")
    create, export = page.locator(".opblock").first, page.locator(".opblock[id$=export_agent]")
    create.locator(".opblock-summary-control").click()
    expect(execute_operation(create)).to_have_text("401")
    for token, message in ("wrong", "The service refused that token"), (TOKEN, "Authorized"):
        page.locator(".modal-ux input").fill(token)  # the 401 opened the dialog
        page.keyboard.press("Enter")
        expect(page.locator(".modal-ux")).to_contain_text(message)
    page.locator(".close-modal").click()
    expect(execute_operation(create)).to_have_text("201")

    shown = page.locator(".opblock").evaluate_all("all => all.map(each => each.id.split('-').at(-1))")
    document = requests.get(f"{protected_service.url}/openapi.json").json()
    assert shown == [operation["operationId"] for _, _, operation in list_operations(document)]

    export.locator(".opblock-summary-control").click()
    expect(execute_operation(export)).to_have_text("200")
    with page.expect_download() as started:
        export.get_by_role("link", name="Download file").click()
    client = tabq.Client(protected_service.url, token=TOKEN)
    assert client.import_agent("demo:copy", started.value.path()).info().settings["gamma"] == 0.9

    upload = page.locator(".opblock[id$=import_agent]")
    upload.locator(".opblock-summary-control").click()
    upload.locator("input[type=file]").set_input_files(started.value.path())
    for _ in range(2):
        with page.expect_response(lambda response: "/import" in response.url) as imported:
            execute_operation(upload)
        assert imported.value.status == 201
    client.delete_agents("demo")
    allow_errors(errors, 401)


def test_a_named_example_fills_in_the_id_and_the_body(page, client):
    page.goto("/docs")
    operation = page.locator(".opblock").first
    operation.locator(".opblock-summary-control").click()
    for section in ".parameters", ".opblock-section-request-body":
        operation.locator(f"{section} .examples-select select").select_option("demo:dyna")
    expect(operation.locator(".parameters input").first).to_have_value("demo:dyna")
    expect(execute_operation(operation)).to_have_text("201")
    assert client.agent("demo:dyna").info().settings["algorithm"] == "dyna_q"
    client.delete_agents("demo")


def test_the_docs_page_fits_a_phone(browser, service):
    with browser.new_context(viewport=PHONE, is_mobile=True) as phone:
        page = phone.new_page()
        page.goto(f"{service.url}/docs#/Learning/step")
        expect(get_button(page, "Execute")).to_be_visible()
        assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [PHONE["width"]] * 2
