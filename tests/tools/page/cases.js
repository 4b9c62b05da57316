// What an operator does with the page. Each case has a test in tests/e2e/page.rs that starts its host.
import assert from "node:assert/strict";

const summary = (page) => page.locator("[data-part=summary]");
const says = (place, text) => place.filter({ hasText: text }).waitFor();
const button = (place, name) => place.getByRole("button", { name, exact: true });

/** Waits until the page has taken in this many further answers. */
async function refreshes(page, count) {
  for (let seen = 0; seen <= count; seen++) await page.waitForResponse(/api\/overview/);
}

export async function nothingMoves({ page, open, row, inspect }) {
  await open();
  await says(summary(page), "301 loops · 1 flapping");
  await says(row("l003-flaps"), "flapping");
  await inspect("flapping");
  const pause = button(row("l003-flaps"), "Pause");
  await pause.hover();
  const before = await pause.boundingBox();
  await refreshes(page, 2);
  assert.deepEqual(await pause.boundingBox(), before);

  // Under a filter, a loop that no longer matches keeps its row while the pointer is there.
  await page.getByLabel("Filter loops").fill("waiting");
  await page.waitForURL(/filter=waiting/);
  await button(row("l001"), "Pause").click();
  const place = await row("l002").boundingBox();
  await says(row("l001"), "until it is resumed");
  await refreshes(page, 1);
  assert.deepEqual(await row("l002").boundingBox(), place);
  assert.equal(await page.locator(":focus").innerText(), "Resume");
  await button(page, "Show the new list").click();
  await row("l001").waitFor({ state: "detached" });

  await page.getByRole("button", { name: "Next page" }).click();
  await page.waitForURL(/page=2/);
  await page.reload();
  await page.getByText(/^101–200 of/).waitFor();
}

export async function hostStates({ page, open, row, ask, inspect }) {
  await open();
  await says(summary(page), "loading plugins");
  await inspect("loading");
  await ask("finish loading");
  await says(summary(page), "all healthy");
  await inspect("healthy");

  await ask("halt Redis");
  await says(summary(page), "Redis cannot be reached · 2 loops · 1 stalled");
  await says(row("limited"), "stalled");
  await inspect("without-redis");
  await ask("restart Redis");
  await says(summary(page), "all healthy");

  await row("busy").getByRole("link").click();
  await page.getByText(/waiting .* for a sleep of 1h/).waitFor();
  await ask("freeze");
  await says(summary(page), "it is frozen");
  await page.getByText(/It last answered at \d\d:\d\d:\d\d UTC/).waitFor();
  const shown = await page.locator("main").innerText();
  await inspect("frozen");
  await page.waitForEvent("requestfailed");
  assert.equal(await page.locator("main").innerText(), shown);
  await ask("thaw");
  await says(summary(page), "all healthy");

  await ask("drain");
  await says(summary(page), "draining");
  await button(page, "Trigger").click();
  await page.getByText("Refused: the host is draining").waitFor();
  await inspect("draining");
  await ask("kill");
  await says(summary(page), "has drained, and is gone");
  await inspect("gone");
}

export async function troubles({ page, open, row, inspect }) {
  await open();
  const expected = {
    failing: /failing[^]*since \d{4}-\d\d-\d\d|since \d\d:\d\d:\d\d UTC/,
    dead: "gave up",
    "on-trial": "probation",
    relapsed: "rolled back",
    rejected: "reload rejected",
    greedy: "throttled",
    nosy: "--allow-http http://127.0.0.1:1",
  };
  for (const [name, text] of Object.entries(expected)) await says(row(name), text);
  assert.doesNotMatch(await summary(page).innerText(), /all healthy/);
  await inspect("troubles");

  await page.keyboard.press("/");
  await page.keyboard.type("gave up");
  await page.locator("li:only-child").and(row("dead")).waitFor();
  await page.getByLabel("Filter loops").fill("trouble");
  await page.getByText("1–8 of 8").waitFor();
  await inspect("filtered");
  await page.getByLabel("Filter loops").fill("a-very-long");
  await page.setViewportSize({ width: 320, height: 800 });
  await page.getByText("1–2 of 2").waitFor();
  for (const name of await page.locator("li a").all()) {
    assert.ok(
      await name.evaluate((link) => link.scrollWidth <= link.clientWidth && link.scrollHeight <= link.clientHeight + 1),
    );
  }
  await inspect("long-names");

  await open("loop=failing");
  // The host's clock is years ahead of the browser's.
  await page.getByText(/failing since 02:\d\d:\d\d UTC \(.* ago\)/).waitFor();
  await page.getByText(/warn +<img src=x> level="mine" size="3"/).waitFor();
  await page
    .getByText(/2040-01-02 02:\d\d:\d\d UTC trap/)
    .first()
    .click();
  await page
    .getByText(/<b>bold<\/b>\s+at puppet::basics::obey/)
    .first()
    .waitFor();
  assert.equal(await page.locator("main img, main pre b").count(), 0);
  const [response] = await Promise.all([
    page.waitForResponse(/api\/recordings/),
    button(page, "Download recording").first().click(),
  ]);
  assert.equal(response.status(), 200);
  await page.getByText("Done: saved").waitFor();
  await page.evaluate("scrollTo(0, 0)");
  await inspect("failing-loop");

  await open("loop=greedy");
  await page.getByText(/Limit since/).waitFor();
  await inspect("throttled-loop");
  await open("loop=relapsed");
  await page.getByText(/rolled back: .* failed its probation/).waitFor();
  await open("loop=nobody");
  await page.getByText("there is no such loop").waitFor();
}

export async function commands({ page, open, row, inspect }) {
  await open();
  await button(row("l00"), "Pause").dblclick();
  await says(row("l00"), "Done: paused");
  await button(row("l01"), "Trigger").dblclick();
  await says(row("l01"), "Done: triggered");

  await button(row("zz-done"), "Trigger").click();
  const answer = row("zz-done").getByText("Refused: the loop has finished");
  const { y } = await answer.boundingBox();
  assert.ok(y > 0 && y < 800 && Math.abs(y - (await button(row("zz-done"), "Trigger").boundingBox()).y) < 50);
  await inspect("refused");

  await button(page, "Reload all").click();
  await page.getByText("Done: nothing has changed").waitFor();
  await row("l02").getByRole("link").focus();
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "l02" }).waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.keyboard.press("Enter");
  await page.getByText("until it is resumed").waitFor();
  await page.goBack();
  await says(summary(page), "2 paused");
}

export async function signIn({ page, url, token, ask, inspect }) {
  await page.goto(url);
  for (const wrong of ["wrong", `“${token}”`]) {
    await page.getByLabel("Admin token").fill(wrong);
    await page.keyboard.press("Enter");
    await page.getByText("That token is wrong").waitFor();
  }
  await inspect("sign-in");
  await page.evaluate((token) => (location.hash = `token=${token}`), token);
  await says(summary(page), "1 loop · all healthy");
  assert.doesNotMatch(page.url(), /token/);

  await ask("change the token");
  await page.getByText("the host now has another").waitFor();
  assert.doesNotMatch(await page.locator("body").innerText(), /healthy|only-loop|Host /);
  await page.getByLabel("Admin token").fill("another");
  await page.keyboard.press("Enter");
  await says(summary(page), "all healthy");
}

export async function fleet({ page, open, row }) {
  await open();
  await page.getByText(/Host .*, one of a fleet on/).waitFor();
  await says(row("single"), `/${process.env.HOLDER} runs this singleton`);
  await says(row("nightly"), `/${process.env.HOLDER} is making a run`);
}

/** For the benchmark: prints how long the page takes to show its rows, and then stays open. */
export async function timeToUse({ page, open, ask }) {
  await open();
  await page.locator("li a").nth(99).waitFor();
  console.log(`usable after ${await page.evaluate("performance.now()")}`);
  await ask("measure");
}
