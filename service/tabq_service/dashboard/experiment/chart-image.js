// An experiment's chart as a PNG, with its title and legend.

import { createChart } from "../shared/chart.js";
import { html } from "../shared/dom.js";

const [WIDTH, CHART_HEIGHT, MARGIN, HEADER_HEIGHT, LINE_HEIGHT] = [1000, 480, 24, 72, 22];

/** Draws a separate chart, so the image does not depend on the viewport or the colour scheme. */
export async function renderChartImage(title, { measure, caption, lines }) {
  const container = html("div", {
    class: "chart tall for-print",
    style: `width: ${WIDTH - 2 * MARGIN}px; height: ${CHART_HEIGHT}px`,
  });
  const controller = new AbortController();
  document.body.append(container);
  createChart(container, controller.signal)(measure, lines);
  await new Promise(requestAnimationFrame);

  const { color: muted, fontFamily } = getComputedStyle(container);
  const canvas = html("canvas");
  const context = canvas.getContext("2d");
  const drawText = (text, x, y, font, colour, maxWidth = WIDTH - 2 * MARGIN) => {
    Object.assign(context, { font: `${font} ${fontFamily}`, fillStyle: colour });
    context.fillText(text, x, y, maxWidth);
  };
  context.font = `13px ${fontFamily}`;
  const columnWidth = Math.min(
    WIDTH - 2 * MARGIN,
    48 + Math.max(0, ...lines.map(({ name }) => context.measureText(name).width)),
  );
  const columns = Math.floor((WIDTH - 2 * MARGIN) / columnWidth);
  const legendTop = HEADER_HEIGHT + CHART_HEIGHT + LINE_HEIGHT;
  const height = legendTop + Math.ceil(lines.length / columns) * LINE_HEIGHT;

  Object.assign(canvas, { width: WIDTH * devicePixelRatio, height: height * devicePixelRatio });
  context.scale(devicePixelRatio, devicePixelRatio);
  context.fillStyle = "#fff";
  context.fillRect(0, 0, WIDTH, height);
  drawText(`${title}: ${measure}`, MARGIN, 36, "600 18px", "#15202b");
  drawText(caption, MARGIN, 57, "13px", muted);
  context.drawImage(container.querySelector("canvas"), MARGIN, HEADER_HEIGHT, WIDTH - 2 * MARGIN, CHART_HEIGHT);
  lines.forEach(({ name, colour }, index) => {
    const [x, y] = [MARGIN + (index % columns) * columnWidth, legendTop + Math.floor(index / columns) * LINE_HEIGHT];
    context.fillStyle = colour;
    context.fillRect(x, y - 6, 16, 4);
    drawText(name, x + 24, y, "13px", "#15202b", columnWidth - 24);
  });
  controller.abort();
  container.remove();
  return new Promise((resolve) => canvas.toBlob(resolve));
}
