// Ranks in three dimensions, coloured by any event, with filters and slices.
"use strict";

{
  const FIRST_CAMERA = { eye: { x: 1.35, y: -1.65, z: 1 }, center: { x: 0, y: 0, z: -0.1 } };
  const MOST_CIRCLES = 2000; // a square has fewer triangles, which counts without a GPU
  const TURN = Math.PI / 12;
  const noLimits = () => [0, 1, 2, 3].map(() => [null, null]); // x, y, z and the colour
  const memory = {
    arrangement: null,
    events: null,
    limits: noLimits(),
    isOutside: false,
    axisSizes: [8, 8, 8],
    size: 1,
    camera: FIRST_CAMERA,
  };
  const change = (changes) => redraw(Object.assign(memory, changes));
  const numbers = (length) => listOf(numberForm(), { length });
  const cameraForm = {
    write: ({ eye, center }) =>
      [eye, center].flatMap(({ x, y, z }) => [x, y, z].map((each) => Number(each.toFixed(3)))).join(),
    read(text) {
      const values = numbers(6).read(text);
      const point = ([x, y, z]) => ({ x, y, z });
      return values && { eye: point(values), center: point(values.slice(3)) };
    },
  };
  keepInAddress("3d", memory, {
    arrangement: optional(named(arrangements, ({ name }) => name)),
    events: optional(listOf(chosenQuantityForm, { length: 4 })),
    limits: listOf(listOf(optional(numberForm()), { length: 2, separator: ":" }), { length: 4 }),
    isOutside: yesOrNo,
    axisSizes: numbers(3),
    size: numberForm({ least: 0.25, most: 3 }),
    camera: cameraForm,
  });

  /** A value as the hover and the filters' boxes show it. */
  const brief = (value) => (Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));
  const inUnit = (value, { isInSeconds }) => `${anyNumber(brief(value))}${isInSeconds ? " s" : ""}`;

  /** Works something out as if no ranks were chosen, so that choosing some moves no point. */
  function forAllRanks(work) {
    if (!state.ranks) return work();
    return withSelection(state.range ? new Selection(null, state.range) : everything, work);
  }

  const arrangementInUse = () => memory.arrangement ?? arrangements()[0];
  const hasWebGl = remembered(() => Boolean(document.createElement("canvas").getContext("webgl")));

  function firstEvents(choices) {
    const rows = [
      ...costliest(isFrame).slice(0, 2),
      ...costliest((site) => site.kind === "timer"),
      ...costliest(isFrame).slice(2, 4),
    ].filter(isOnRanks);
    const quantities = [...rows.map(rowQuantity), ...choices.map(([quantity]) => quantity)];
    return [1, 2, 3, 0].map((index) => choose(quantities[index] ?? quantities[0]));
  }

  function isShown(points, point) {
    const isWithin = (value, [low, high]) =>
      [value, brief(value)].some((each) => each >= (low ?? -Infinity) && each <= (high ?? Infinity));
    const colourLimits = memory.limits[3];
    const isUnfiltered = colourLimits.every((limit) => limit === null);
    return (
      points.axes.every(
        (values, index) =>
          Number.isFinite(values[point]) && isWithin(values[point], memory.limits[index]),
      ) &&
      (isUnfiltered || isWithin(points.color[point], colourLimits) !== memory.isOutside)
    );
  }

  /** The axes keep their ranges whatever is filtered, so that a slice stays where it is. */
  function scene(points) {
    const spans = points.drawn.map(statistics).map(({ min, max }) => [min || 0, max || 0]);
    const widest = Math.max(...spans.map(([min, max]) => max - min)) || 1;
    const ranges = spans.map(([min, max]) => {
      const margin = points.keepsShape
        ? Math.max(widest / (points.unit.length > 200 ? 30 : 8), arrangementInUse().axes ? 0.5 : 0)
        : (max - min) / 12 || Math.abs(max) / 12 || 1;
      return [min - margin, max + margin];
    });
    const lengths = ranges.map(([low, high]) => (points.keepsShape ? high - low : 1));
    const [x, y, z] = lengths.map(
      (length) => 1.8 * Math.max(length / Math.hypot(...lengths), 0.12),
    );
    const side = (index) => ({
      title: { text: plotText(cut(points.titles[index], 32)), font: { size: 12 } },
      range: ranges[index],
      gridcolor: colour("line"),
      zeroline: false,
      showspikes: false,
      showbackground: true,
      backgroundcolor: colour("page"),
      tickfont: { size: 11 },
      ...(arrangementInUse().axes && lengths[index] < 12
        ? { dtick: 1 }
        : { nticks: lengths[index] < Math.max(...lengths) / 3 ? 2 : 6 }),
    });
    const camera = structuredClone(memory.camera);
    return {
      xaxis: side(0),
      yaxis: side(1),
      zaxis: side(2),
      aspectmode: "manual",
      aspectratio: { x, y, z },
      camera,
      dragmode: "turntable",
    };
  }

  function drawPoints(box, status, points, units, shade) {
    const isChosen = (point) => selection.isChosen[units.firstThreads[points.unit[point]]];
    const chosen = [...points.unit.keys()].filter(isChosen);
    const shown = chosen.filter((point) => isShown(points, point));
    const pick = (values) => shown.map((point) => values[point]);
    const [x, y, z] = points.drawn.map(pick);
    const [all, visible] = [statistics(points.color), statistics(pick(points.color))];
    const marker = {
      size: memory.size * Math.min(Math.max(45 / Math.cbrt(points.unit.length), 1.5), 13),
      line: { width: 0 },
      symbol: points.unit.length > MOST_CIRCLES ? "square" : "circle",
      color: pick(points.color),
      colorscale: heatScale().map(([at], step) => [at, colour(`point-${step}`)]),
      cmin: all.min,
      cmax: all.max,
      colorbar: {
        thickness: 12,
        len: 0.7,
        outlinewidth: 0,
        exponentformat: "SI",
        title: { text: plotText(shade.unit), side: "right", font: { size: 12 } },
      },
    };
    const hovertext = shown.map((point) =>
      hoverText(
        `${units.name(points.unit[point])} on ${units.host(points.unit[point])}`,
        `${cut(shade.name, 60)}: ${inUnit(points.color[point], shade)}`,
        `at ${points.axes.map((values) => brief(values[point])).join(", ")}`,
      ),
    );
    const common = { mode: "markers", marker, hovertext, hoverinfo: "text" };
    const layout = { margin: { l: 0, r: 0, t: 0, b: 0 } };
    if (hasWebGl()) {
      const relayout = (changes) => {
        memory.camera = changes["scene.camera"] ?? memory.camera;
        amendAddress();
      };
      plot(
        box,
        [{ type: "scatter3d", x, y, z, ...common }],
        { ...layout, scene: scene(points) },
        { relayout },
      );
    } else {
      plot(box, [{ type: "scatter", x, y, ...common }], {
        ...layout,
        xaxis: axis(points.titles[0], { range: scene(points).xaxis.range }),
        yaxis: axis(points.titles[1], { range: scene(points).yaxis.range }),
      });
    }
    const placeless = chosen.filter((point) =>
      points.axes.some((values) => !Number.isFinite(values[point])),
    ).length;
    status.textContent =
      `${fixed(shown.length)} of ${counted(chosen.length, "point")}` +
      (visible.count ? `, with a mean of ${inUnit(visible.mean, shade)}` : "") +
      (shown.length ? "" : ": none is within the ranges") +
      (placeless ? `; ${fixed(placeless)} with no finite place` : "");
  }

  function turn(event, box) {
    const steps = {
      ArrowLeft: [TURN, 0],
      ArrowRight: [-TURN, 0],
      ArrowUp: [0, -TURN],
      ArrowDown: [0, TURN],
      "+": [0, 0, 0.85],
      "-": [0, 0, 1.15],
    };
    if (!steps[event.key] || !hasWebGl()) return;
    event.preventDefault();
    const [around, up, zoom = 1] = steps[event.key];
    const { x, y, z } = memory.camera.eye;
    const [distance, heading] = [Math.hypot(x, y, z) * zoom, Math.atan2(y, x) + around];
    const height = Math.min(Math.max(Math.atan2(z, Math.hypot(x, y)) + up, -1.5), 1.5);
    const eye = {
      x: distance * Math.cos(height) * Math.cos(heading),
      y: distance * Math.cos(height) * Math.sin(heading),
      z: distance * Math.sin(height),
    };
    Plotly.relayout(box, { "scene.camera": { ...memory.camera, eye } });
  }

  /** A least and a greatest value, and a slider that steps through slices. */
  function filter(index, { name, title, values, isInSeconds }, refresh) {
    const [limits, slices, { min, max }] = [
      memory.limits[index],
      slicesAlong(values),
      statistics(values),
    ];
    const boxText = (value) => (Number.isFinite(value) ? inUnit(value, { isInSeconds }) : "");
    const sliceNumber = () =>
      slices.findIndex(([low, high]) => low === limits[0] && high === limits[1]) + 1;
    const boxes = ["from", "to"].map((word, end) =>
      numberBox(
        `${name} ${word}`,
        boxText(limits[end]),
        (value) => {
          const [low, high] = limits.with(end, value);
          if (low !== null && high !== null && low > high)
            return refuse(`${name} from (${boxText(low)}) must not be above ${name} to (${boxText(high)}).`);
          limits[end] = value;
          slider.value = sliceNumber();
          refresh();
        },
        { placeholder: boxText([min, max][end]), isInSeconds },
      ),
    );
    const oninput = () => {
      Object.assign(limits, slices[slider.value - 1] ?? [null, null]);
      boxes.forEach((box, end) => (box.value = boxText(limits[end])));
      refresh();
    };
    const slider = el("input", {
      type: "range",
      min: 0,
      max: slices.length,
      value: sliceNumber(),
      oninput,
      "aria-label": `${name} slice`,
      title: "Steps through slices; at the left, all are shown",
    });
    return el("div.filter", el("span", { title }, title), boxes, slider);
  }

  function draw() {
    const choices = quantityChoices();
    const units = everything.units(state.units);
    if (!selection.units(state.units).count || (!selection.whole(0) && !profile.events.names.length))
      return nothingMeasured();
    const arrangement = arrangementInUse();
    const picked = memory.events ?? withSelection(everything, () => firstEvents(choices));
    const events = forAllRanks(() => picked.map((chosen) => measured(chosen, units)));
    const points = arranged(arrangement, units, events, memory.axisSizes);
    const shade = points.hasOwnColour ? { name: "color", unit: "color" } : events[3];
    // Setting WebGL up takes longer than drawing, so the chart outlasts a redraw.
    const height = Math.max(Math.min(innerHeight - 230, innerWidth), 360);
    if (!memory.box?.isConnected) memory.box = chartBox("Ranks in three dimensions", height);
    const [box, status] = [memory.box, el("span.status", { role: "status" })];
    Object.assign(box, { tabIndex: 0, onkeydown: (event) => turn(event, box) });
    const refresh = () => {
      drawPoints(box, status, points, units, shade);
      amendAddress();
    };
    drawPoints(box, status, points, units, shade);

    const picker = (index, label) =>
      quantityPicker(label, picked[index], choices, (chosen) => {
        memory.events = picked.with(index, chosen);
        change({ limits: index === 3 ? memory.limits.with(3, [null, null]) : noLimits() });
      });
    const axisSize = (name, index) =>
      numberBox(`axisDim${name}`, memory.axisSizes[index], (value) =>
        later(() => change({ axisSizes: memory.axisSizes.with(index, value ?? 0) })),
      );
    const slide =
      (action) =>
      ({ target }) =>
        refresh(action(target));
    const controls = el(
      "section.card.controls",
      { "aria-label": "Controls" },
      dropDown(
        "Layout",
        arrangements().map((each) => [each, cut(each.name, 60)]),
        arrangement,
        (arrangement) => change({ arrangement, limits: noLimits() }),
      ),
      eventsUsed(arrangement).map((index) =>
        picker(index, arrangement === SCATTER_PLOT ? "XYZ"[index] : `event${index}`),
      ),
      picker(3, "Colour"),
      arrangement.points &&
        layoutUses(arrangement, "axisdim") &&
        el("div.filter", el("span", "axisDim"), [..."XYZ"].map(axisSize)),
      el("h2", "Ranges and slices"),
      filter(3, { ...shade, name: "Value", title: "value", values: points.color }, refresh),
      el(
        "label.check",
        el("input", {
          type: "checkbox",
          checked: memory.isOutside,
          onchange: slide((target) => (memory.isOutside = target.checked)),
        }),
        "Show the values outside that range",
      ),
      points.axes.map((values, index) =>
        filter(
          index,
          {
            name: "xyz"[index],
            title: arrangement.axes ? points.titles[index] : "xyz"[index],
            values,
            isInSeconds: arrangement === SCATTER_PLOT && events[index].isInSeconds,
          },
          refresh,
        ),
      ),
      field(
        "Point size",
        el("input", {
          type: "range",
          min: 0.25,
          max: 3,
          step: 0.25,
          value: memory.size,
          oninput: slide((target) => (memory.size = target.valueAsNumber)),
        }),
      ),
      button("Reset", () =>
        change({ limits: noLimits(), isOutside: false, size: 1, camera: FIRST_CAMERA }),
      ),
    );
    return [
      toolbar(unitsSwitch(), status),
      wholeRunNotice(),
      caveats(picked[3]),
      !hasWebGl() &&
        notice(
          "This browser gives no WebGL, so the points are seen from above. The z slices still work.",
        ),
      el(
        "div.space",
        card(
          cut(shade.name, 80),
          box,
          hint("Drag or use the arrow keys to turn it; scroll, + and − zoom."),
        ),
        controls,
      ),
    ];
  }

  views.push({ id: "3d", title: "3D", draw });
}
