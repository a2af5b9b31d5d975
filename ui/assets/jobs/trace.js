// Downsamples a loss series to bounded memory. Adjacent epochs share a bucket, which stores their minimum and maximum
// loss, so that spikes are preserved.

const MAX_BUCKETS = 256;

const mergeBuckets = (a, b = a) => ({
  low: b.low[1] < a.low[1] ? b.low : a.low,
  high: b.high[1] > a.high[1] ? b.high : a.high,
});

export class DownsampledSeries {
  #buckets = [];
  #epochsPerBucket = 1;
  #pointCount = 0;
  last = null;

  addPoint(epoch, loss) {
    if (loss == null) return;
    this.last = [epoch, loss];
    const bucket = { low: this.last, high: this.last };
    const startsBucket = this.#pointCount++ % this.#epochsPerBucket === 0;
    if (startsBucket && this.#buckets.length === MAX_BUCKETS) this.#halveResolution();
    this.#buckets.push(startsBucket ? bucket : mergeBuckets(this.#buckets.pop(), bucket));
  }

  #halveResolution() {
    const old = this.#buckets;
    this.#buckets = Array.from({ length: old.length / 2 }, (_, index) =>
      mergeBuckets(old[2 * index], old[2 * index + 1]),
    );
    this.#epochsPerBucket *= 2;
  }

  get points() {
    const extremes = new Set(this.#buckets.flatMap(({ low, high }) => [low, high]));
    if (this.last) extremes.add(this.last);
    return [...extremes].sort(([a], [b]) => a - b);
  }
}
