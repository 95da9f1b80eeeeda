"""Makes campaigns through the API, and reads their sheets."""

import csv
import io

import openpyxl

URL = "https://shop.example/sale?c={id}"
RESULTS = ["short_url", "clicks", "first_click", "conversions"]


def customers(count):
    """Return a CSV file of numbered customers."""
    return "id,name\n" + "".join(f"{number:04},Customer {number}\n" for number in range(count))


def workbook(*rows, formats=None):
    """Return an xlsx file. `formats` are number formats by a cell's address."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for address, number_format in (formats or {}).items():
        book.active[address].number_format = number_format
    book.save(file)
    return file.getvalue()


def rows_in(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def code_in(row):
    """Return the code of the short link in a row of a downloaded sheet."""
    return row[-4].rpartition("/")[2]


class Campaigns:
    """Calls the API as the operator or, with `by`, as a member of `staff`."""

    def __init__(self, api):
        self._api = api

    async def send(self, content, by=None, **query):
        body = content.encode() if isinstance(content, str) else content
        query = {"name": "spring", "url": URL} | query
        return await self._api.post("/campaigns", content=body, params=query, headers=_key(by))

    async def create(self, content, by=None, **query):
        response = await self.send(content, by, **query)
        assert response.status_code == 201, response.text
        return response.json()

    async def download(self, campaign, by=None, **query):
        path = f"/campaigns/{campaign['id']}/sheet"
        return await self._api.get(path, params=query, headers=_key(by))

    async def sheet(self, campaign, by=None, **query):
        return rows_in((await self.download(campaign, by, **query)).raise_for_status().text)

    async def worksheets(self, campaign):
        response = (await self.download(campaign, format="xlsx")).raise_for_status()
        return openpyxl.load_workbook(io.BytesIO(response.content)).worksheets

    async def links(self, campaign):
        """Return the campaign's links, in the order of their rows."""
        query = {"campaign": campaign["id"], "limit": 1000, "sort": "created_at"}
        return (await self._api.get("/links", params=query)).raise_for_status().json()["items"]

    async def targets(self, campaign):
        return [link["url"] for link in await self.links(campaign)]


def _key(holder):
    return {"Authorization": f"Bearer {holder.key['key']}"} if holder else {}
