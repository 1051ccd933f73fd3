// The cron schedules.

import { get } from "../api.js";
import { h } from "../dom.js";
import { whole } from "../format.js";
import { badge, clipped, code, empty, link, moment, prose, table } from "../parts.js";

/** @type {import("../types.js").Page} */
export async function schedules() {
  /** @type {{ schedules: import("../types.js").Schedule[], total: number }} */
  const { schedules, total } = await get("schedules");
  const list = table(schedules, [
    ["Name", (s) => clipped(s.name)],
    ["When", (s) => [code(s.cron), " ", h("small", {}, s.time_zone)], "tight"],
    [
      "Kind",
      (s) => h("a", { href: link("jobs", { queue: s.queue, kind: s.kind }) }, clipped(s.kind)),
    ],
    ["Queue", (s) => clipped(s.queue)],
    ["Missed runs", (s) => s.missed],
    ["Last run", (s) => moment(s.last_tick) ?? "never", "tight"],
    [
      "Next run",
      (s) => (s.error ? [badge("fault", "stopped"), prose(s.error)] : moment(s.next_tick)),
    ],
  ]);
  return [
    h("h1", {}, "Schedules"),
    h(
      "section",
      { class: "card" },
      total > 0 ? list : empty("There are no schedules. ", code("forebay cron set"), " makes one."),
      total > schedules.length &&
        h(
          "footer",
          {},
          h(
            "p",
            {},
            `These are the first ${whole(schedules.length)}. `,
            code("forebay cron list"),
            ` has all ${whole(total)}.`,
          ),
        ),
    ),
  ];
}
