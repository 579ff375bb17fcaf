// Reads what document.py packed into the page.
"use strict";

function fromBase64(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

async function attachment(name) {
  const element = document.getElementById(name);
  element.remove();
  const packed = new Response(fromBase64(element.textContent));
  const unpacked = new Response(packed.body.pipeThrough(new DecompressionStream("gzip")));
  return new Uint8Array(await unpacked.arrayBuffer());
}

async function pageData() {
  const types = {
    u1: Uint8Array,
    u2: Uint16Array,
    i4: Int32Array,
    f4: Float32Array,
    f8: Float64Array,
  };

  function array(planes, { $array: type, start, length }) {
    const size = types[type].BYTES_PER_ELEMENT;
    const bytes = new Uint8Array(length * size);
    for (let plane = 0; plane < size; plane++) {
      const from = start + plane * length;
      for (let index = 0; index < length; index++)
        bytes[index * size + plane] = planes[from + index];
    }
    return new types[type](bytes.buffer);
  }

  const bytes = await attachment("data");
  const end = bytes.indexOf("\n".charCodeAt(0));
  const planes = bytes.subarray(end + 1);

  function withArrays(value) {
    if (value.$array) return array(planes, value);
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      if (value[key] && typeof value[key] === "object") value[key] = withArrays(value[key]);
    }
    return value;
  }

  document.getElementById("opening").remove();
  return withArrays(JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))));
}
