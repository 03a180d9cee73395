<?xml version="1.0" encoding="UTF-8"?>
<!-- What the demo adds to the example: a nightly batch, sliced loads for two instances, and an alert. -->
<BatchOrchestration>
  <Endpoint name="retail"><url>${SERVER}/batch</url></Endpoint>
  <Endpoint name="warehouse"><url>${SERVER}/warehouse</url></Endpoint>

  <Orchestration>
    <Identifier>RETAIL_JOB</Identifier>
    <description>Runs one job of the retail batch</description>
    <rest endpoint="retail">
      <url>/jobs</url>
      <parameters>
        <parameter><name>job</name><value>JobName</value><type>dynamic</type></parameter>
        <parameter><name>date</name><value>business_date</value><type>context</type></parameter>
        <parameter><name>rerun</name><value>rerun_number</value><type>context</type></parameter>
      </parameters>
      <job_id>id</job_id>
      <track every="PT1S">
        <url>/jobs/{job_id}</url>
        <succeeded>state == 'DONE'</succeeded>
        <failed>state == 'ERROR'</failed>
        <progress>message</progress>
      </track>
    </rest>
  </Orchestration>

  <Batch name="RETAIL" advance_once_repaired="true">
    <application name="STAGING" throttle="4"/>
    <application name="INSIGHTS" throttle="2"/>
    <application name="PLANNING"/>
    <cycle name="Nightly" kind="nightly">
      <scheduler><scheduled_time>22:00</scheduled_time></scheduler>
      <job_flow name="Nightly">
        <job name="LOAD_PRICES" starts="RETAIL_JOB" application="STAGING"/>
        <job name="LOAD_ITEMS" starts="RETAIL_JOB" application="STAGING"/>
        <job name="LOAD_STORES" starts="RETAIL_JOB" application="STAGING"/>
        <job name="LOAD_SUPPLIERS" starts="RETAIL_JOB" application="STAGING"/>
        <job name="LOAD_SALES" starts="RETAIL_JOB" application="STAGING" after="LOAD_ITEMS LOAD_STORES"/>
        <job name="LOAD_STOCK" starts="RETAIL_JOB" application="STAGING" after="LOAD_ITEMS LOAD_STORES"/>
        <job name="LOAD_ORDERS" starts="RETAIL_JOB" application="STAGING" after="LOAD_ITEMS LOAD_SUPPLIERS"/>
        <job name="PRICE_HISTORY" starts="RETAIL_JOB" application="INSIGHTS" after="LOAD_PRICES LOAD_ITEMS"/>
        <job name="SALES_BY_DAY" starts="RETAIL_JOB" application="INSIGHTS" after="LOAD_SALES"/>
        <job name="STOCK_BY_DAY" starts="RETAIL_JOB" application="INSIGHTS" after="LOAD_STOCK"/>
        <job name="OPEN_ORDERS" starts="RETAIL_JOB" application="INSIGHTS" after="LOAD_ORDERS"/>
        <job name="MARGINS" starts="RETAIL_JOB" application="INSIGHTS" after="PRICE_HISTORY LOAD_SALES"/>
        <job name="WEEKLY_ROLLUP" starts="RETAIL_JOB" application="INSIGHTS" after="SALES_BY_DAY" days="SUN"/>
        <job name="FORECAST" starts="RETAIL_JOB" application="PLANNING" after="SALES_BY_DAY STOCK_BY_DAY"/>
        <job name="REPLENISH" starts="RETAIL_JOB" application="PLANNING" after="FORECAST OPEN_ORDERS"/>
        <job name="MARKDOWNS" starts="RETAIL_JOB" application="PLANNING" after="FORECAST MARGINS"/>
      </job_flow>
    </cycle>
    <cycle name="Hourly_Cycle_1" kind="hourly">
      <job_flow name="INTRADAY"><job name="REFRESH_SALES" starts="RETAIL_JOB" application="STAGING"/></job_flow>
    </cycle>
    <cycle name="Adhoc" kind="adhoc">
      <process name="REBUILD"><job name="REBUILD_INDEXES" starts="RETAIL_JOB" application="INSIGHTS"/></process>
    </cycle>
  </Batch>

  <Instance name="NORTH" product="BILLING"/>
  <Instance name="SOUTH" product="BILLING"/>

  <Orchestration for_each="BILLING" tags="dimension">
    <Identifier>DIM_ACCOUNT</Identifier>
    <slices start="THREE DAYS AGO" duration="PT2H"/>
    <rest endpoint="warehouse">
      <url>/loads?table=accounts&amp;source=${INSTANCE}&amp;from={slice_start}&amp;to={slice_end}</url>
      <track enabled="false"/>
    </rest>
  </Orchestration>

  <Orchestration for_each="BILLING" tags="fact">
    <Identifier>FACT_BILLS</Identifier>
    <slices start="THREE DAYS AGO" duration="PT1H" after="DIM_ACCOUNT"/>
    <rest endpoint="warehouse">
      <url>/loads?table=bills&amp;source=${INSTANCE}&amp;from={slice_start}&amp;to={slice_end}</url>
      <track enabled="false"/>
    </rest>
  </Orchestration>

  <Alert on="failed unknown rejected approval" starts="TELL_OPS" at_most_every="PT30S"/>
  <Orchestration>
    <Identifier>TELL_OPS</Identifier>
    <description>Posts alerts to a chat</description>
    <rest>
      <url>${SERVER}/chat</url>
      <parameters><parameter><name>text</name><value>Reason</value><type>dynamic</type></parameter></parameters>
    </rest>
  </Orchestration>
</BatchOrchestration>
