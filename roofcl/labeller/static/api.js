// API client. Request URLs are relative to the page URL, so they include its access token.

export class ServerUnreachableError extends Error {
  message =
    "roofcl does not answer, so nothing more can be saved. All earlier decisions are " +
    "safe. Run `roofcl label` again, and go on in the page that it opens.";
}

export async function postAction(action, payload = {}) {
  const response = await fetch(`api/${action}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(payload),
  }).catch(() => null);
  if (!response || response.status === 403) throw new ServerUnreachableError();
  const responseBody = await response.json();
  if (!response.ok) throw new Error(responseBody.error);
  return responseBody;
}
