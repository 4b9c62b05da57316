// Drives the status page of the host that tests/e2e/admin.rs has started.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

const { PAGE: url, TOKEN: token } = process.env;
const executablePath = execFileSync("sh", ["-c", "command -v chromium || command -v chromium-browser"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 375, height: 700 } });
page.setDefaultTimeout(50_000);
const surprises = [];
page.on("request", (request) => request.url().startsWith(url) || surprises.push(request.url()));
page.on("pageerror", (error) => surprises.push(error));
page.on("dialog", (dialog) => surprises.push(dialog.message()));

const card = (name) => page.getByRole("article", { name, exact: true });
async function find(name) {
  await page.getByRole("searchbox").fill(name);
  await page.locator("article:only-child").and(card(name)).waitFor();
  return card(name);
}

try {
  await page.goto(url);
  await page.getByLabel("Admin token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByText("refused that token").waitFor();
  await page.getByLabel("Admin token").fill(token);
  await page.keyboard.press("Enter");

  await page.getByText("1000 loops · 1 failing").waitFor();
  assert.equal(await page.getByRole("article").count(), 12);
  assert.equal(await page.getByRole("article").first().getAttribute("aria-label"), "broken");
  assert.ok(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "it fits a phone");

  await (await find("broken")).getByText("Last failure").click();
  assert.match(await card("broken").locator(".failure pre").innerText(), /<b>bold<\/b>[^]*at puppet::basics::obey/);
  await (await find("<i>x")).getByText("Output: <img src=x").waitFor();
  assert.equal(await page.locator("article img, article b, h2 i").count(), 0);
  await (await find("stuck")).getByText(/min left/).waitFor();

  await (await find("steady")).getByText("2 of 2").waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await card("steady").getByText("until it is resumed").waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await card("steady").locator(".timeline .success").nth(1).waitFor();
  await card("steady").getByRole("button", { name: "Resume" }).click();
  await card("steady").getByText("waiting", { exact: true }).waitFor();

  assert.deepEqual(surprises, []);
} finally {
  await browser.close();
}
