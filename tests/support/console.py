"""A client for the console that needs no browser, and helpers that read its pages."""

import html
import re
from html.parser import HTMLParser

import httpx

from tests.support.staff import PASSWORD


class Console(httpx.AsyncClient):
    """Calls the console in the test's process. It keeps cookies, and follows no redirects."""

    def __init__(self, admin):
        super().__init__(transport=httpx.ASGITransport(admin.app), base_url="https://admin")

    async def form_token(self):
        """Return a valid CSRF token for this client."""
        return re.search(r'name="form_token" value="(\w+)"', (await self.get("/sign-in")).text)[1]

    async def submit(self, path, headers=None, /, **fields):
        """Post a form with a valid CSRF token. A list is sent as a repeated field."""
        form = {"form_token": await self.form_token(), **fields}
        return await self.post(path, data=form, headers=headers)

    async def follow(self, response):
        """Assert that the response is a 303 redirect, and get the page that it names."""
        assert response.status_code == 303, text_of(response)
        return await self.get(response.headers["location"])

    async def sign_in(self, user, password=PASSWORD, address="192.0.2.1"):
        """Submit the sign-in form for a user, who is given as an email or a `Holder`."""
        email = user if isinstance(user, str) else user.user["email"]
        headers = {"X-Forwarded-For": address, "Origin": "https://admin"}
        return await self.submit("/sign-in", headers, email=email, password=password)

    async def is_signed_in(self):
        return (await self.get("/account")).status_code == 200


def text_of(response):
    """Return the text of the page's `<main>` element, on one line."""
    main = re.search(r"<main.*</main>", response.text, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def field_errors(response):
    """Return the error message beside each field, by the field's name."""
    found = re.findall(r'id="(?:field|group)-([^"]+)-error"[^>]*>([^<]*)', response.text)
    return {name: html.unescape(text) for name, text in found}


def fields_of(response, form_id):
    """Return what a browser would send from an untouched form, as lists of values by name."""
    reader = _FormReader()
    reader.feed(re.search(f'<form[^>]* id="{form_id}".*?</form>', response.text, re.DOTALL)[0])
    return reader.fields


class _FormReader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.fields, self._name, self._tag = {}, None, None

    def handle_starttag(self, tag, attributes):
        given, self._tag = dict(attributes), tag
        self._name = given.get("name", self._name)
        if tag == "input" and "name" in given:
            if given["type"] != "checkbox" or "checked" in given:
                self.fields.setdefault(self._name, []).append(given.get("value", ""))
        elif tag == "option" and ("selected" in given or self._name not in self.fields):
            self.fields[self._name] = [given["value"]]

    def handle_data(self, data):
        if self._tag == "textarea":
            self.fields[self._name], self._tag = [data.removeprefix("\n")], None
