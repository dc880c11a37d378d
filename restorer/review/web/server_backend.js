// The data source of `restorer review --serve`. URLs are relative, so they carry the token.

async function sendRequest(url, method = "GET", body = undefined) {
  let response;
  try {
    const headers = body ? {"Content-Type": "application/json"} : {};
    response = await fetch(url, {method, headers, body: body && JSON.stringify(body)});
  } catch {
    throw new Error("The server does not respond. Run restorer review --serve again and open its new address. Saved decisions are kept.");
  }
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

const requestJson = async (...parameters) => (await sendRequest(...parameters)).json();

export class ServerBackend {
  isEditable = true;

  listScans(cursor = "") {
    return requestJson(`scans?cursor=${cursor}`);
  }

  getScan(id) {
    return requestJson(`scans/${id}`);
  }

  saveReview(scan, review) {
    return requestJson(`scans/${scan.id}/review`, "PUT", {...review, version: scan.version});
  }

  applyEdits() {
    return requestJson("apply", "POST", {});
  }

  async getRepairs(scan, page) {
    if (!page.repaired || !scan.has_source || !scan.has_result) return [];
    return requestJson(`scans/${scan.id}/pages/${page.position}/repairs`);
  }

  async loadImage(url) {
    return createImageBitmap(await (await sendRequest(url)).blob());
  }

  /** The description of a page's pixels that the viewer draws from. */
  async getImageSource(scan, page, displayMode) {
    const base = `scans/${scan.id}/pages/${page.position}`;
    const query = `display=${displayMode}&version=${scan.version}`;
    const response = await sendRequest(`${base}/thumbnail?${query}`);
    return {
      key: `${base}?${query}`,
      bounds: {x: 0, y: 0, width: page.width, height: page.height},
      displayMode: response.headers.get("X-Display-Mode"),
      thumbnail: await createImageBitmap(await response.blob()),
      getTileUrl: (layer, {level, row, column}, preview) =>
        `${base}/tiles/${layer}/${level}/${row}/${column}?${query}` +
        (preview ? `&edits=${preview.editsDigest}&box=${preview.box.join(".")}` : ""),
    };
  }
}
