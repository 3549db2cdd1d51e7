// Recordings as ADC input: each conversion takes its channel's next code, and wraps at the end.
const CHANNEL_COUNT = 5;
const AINSEL_SHIFT = 12;
const AINSEL_MASK = 7;

export class AdcFeed {
  #channels = Array.from({ length: CHANNEL_COUNT }, () => ({ codes: [0], conversionCount: 0 }));

  setCodes(codesByChannel) {
    for (const [channel, codes] of Object.entries(codesByChannel)) {
      this.#channels[channel] = { codes, conversionCount: 0 };
    }
  }

  attach({ adc }) {
    // rp2040js masks the channel with the wrong constant, which breaks round-robin sampling.
    Object.defineProperty(adc, "activeChannel", {
      get: () => (adc.cs >> AINSEL_SHIFT) & AINSEL_MASK,
      set: (channel) => {
        adc.cs = (adc.cs & ~(AINSEL_MASK << AINSEL_SHIFT)) | (channel << AINSEL_SHIFT);
      },
    });
    const startConversion = adc.onADCRead;
    adc.onADCRead = (channel) => {
      const feed = this.#channels[channel];
      adc.channelValues[channel] = feed.codes[feed.conversionCount++ % feed.codes.length];
      startConversion(channel);
    };
  }

  getStatus() {
    return { conversion_counts: this.#channels.map((feed) => feed.conversionCount) };
  }
}
